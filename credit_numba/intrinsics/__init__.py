"""One definition per instruction: its PTX, through llvmlite, beside its meaning on the CPU."""
