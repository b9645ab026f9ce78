"""`--dry-run`: every step of a job, traced at full size on shapes alone, and its memory."""
