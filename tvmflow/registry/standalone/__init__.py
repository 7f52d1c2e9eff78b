"""What `tvmflow export --standalone` adds to a folder, so that a C program runs it, and what comes back.

`files/` holds the C code. `description` writes what that reads, `runtime_files` finds TVM's runtime, and
`result` reads what `make check` found.
"""
