"""What the user sees of a running job: progress, console and file logs, and the debugger."""
