"""One module for each subcommand. Each has `run_command(options, progress)`."""
