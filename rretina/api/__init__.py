"""Internal: one file for each public function. They put the parts together, and the commands only call them."""
