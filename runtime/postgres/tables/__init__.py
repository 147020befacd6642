"""The SQL for the smaller tables that several workers share."""
