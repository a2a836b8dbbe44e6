"""What runs inside an exported image: berbench's own grader, on nothing but Python and git."""
