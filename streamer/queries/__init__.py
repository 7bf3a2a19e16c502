"""The questions that a state answers, for Python, HTTP and the command line alike."""
