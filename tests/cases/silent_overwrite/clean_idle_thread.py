# clean
# Expected: no finding, as with no thread.
import threading, torch
stop = threading.Event()
def idle():
    stop.wait()
thread = threading.Thread(target=idle)
thread.start()
x = torch.randn(8, requires_grad=True)
y = x.relu()
y.data.mul_(2)
y.sum().backward()
stop.set()
thread.join()
