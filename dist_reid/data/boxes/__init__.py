"""From frames and boxes to crops."""
