"""What every long job needs: its folder, signals, checkpoints, hosts and dry runs."""
