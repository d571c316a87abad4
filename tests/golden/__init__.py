"""The recorder of tests/data_files/golden. The README there shows how to run it."""
