"""Result files and offline pages."""
