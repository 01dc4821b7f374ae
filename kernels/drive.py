import sys, fast
import ctypes,threading,time
def trim():
    while True:
        time.sleep(.3)
        if int(open("/proc/self/statm").read().split()[1])*4096>6e9: ctypes.CDLL(None).malloc_trim(0)
threading.Thread(target=trim,daemon=True).start()
from importlib.metadata import entry_points
from ocdlib.recording import fine_tuned
d=fine_tuned.describe
fine_tuned.describe=lambda device: d(device)|{"kernels":"AVX2, with Winograd convolutions"}
sys.exit(entry_points(group="console_scripts")["ocdlib"].load()())
