"""How every file is written: whole or not at all, and over nothing but our own."""
