"""`alias-write`: one memory has two owners, and a write through one changed what the other read.

Each way to have two owners has a module here. See NOTE [Two owners].

Left alone:
- a second name that is only used beside the first, such as `weight = self.weight`;
- a reference that is read anew in each round, or blended into a moving average;
- tied weights, and one parameter in two optimizers;
- a tensor and its views, as with a flat buffer;
- scratch memory that each owner fills before it reads, and owners that write other elements;
- what a custom Function keeps.
"""
