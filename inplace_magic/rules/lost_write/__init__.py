"""`lost-write`: a write reaches nothing that is kept, or only a part of it does.

Each way to lose one has a module here. A call that stands alone on its line may be there only to be
timed or tested, so `bare_calls.py` says whether it gets a warning or a note.

Left alone:
- a copy that is read or kept, and a `clone()`;
- a dropped result that is displayed, or that equals its tensor;
- a dropped result whose tensor is then found equal to another, as in a test that it is unchanged.
"""
