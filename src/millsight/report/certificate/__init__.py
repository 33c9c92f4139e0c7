"""The certificate: a coil's inspection result as a PDF for the customer."""
