"""The jobs that the commands run, from input files to output files."""
