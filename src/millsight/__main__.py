from millsight.cli.main import main

main()
