"""The process state around a fit: its GPU, its random generators and its progress file."""
