"""What lower precision costs. Whether a build is right is the check's question, and is asked separately."""
