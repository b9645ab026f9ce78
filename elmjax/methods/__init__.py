"""The published methods. Each is a `Method`: a choice of parts for the one search loop."""
