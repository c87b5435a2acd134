"""Shows a recording and its findings: as text, DOT, SVG, a page and a widget."""
