"""The worker, which takes tasks from the node, has the program do each, and sends back what it left."""
