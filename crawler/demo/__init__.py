"""A local news site in the BBC's shape, with invented text and faults on demand."""
