import sys
import time,copy,torch,numpy as np,fast
from pathlib import Path
from ocdlib.vision.models import build_model
from ocdlib.vision.datasets import load_images
from ocdlib.vision.batches import as_pixels
torch.set_num_threads(1)
d=load_images(Path(sys.argv[1]),224); r=np.random.default_rng(0).permutation(len(d.labels))[:64]
x=as_pixels(d.images[r]); y=torch.as_tensor(d.labels[r]).long()
m=build_model("resnet18.tv_in1k",7,224).to(memory_format=torch.channels_last)
def step(m,x,on):
    fast.ON=on; m.train(); m.zero_grad(); t=time.time(); z=m(x); torch.nn.functional.cross_entropy(z,y[:len(x)]).backward(); t1=time.time()
    m.eval()
    with torch.no_grad(): e=m(x)
    print(on,len(x),"train",t1-t,"eval",time.time()-t1,flush=True)
    return z.detach(),e,torch.cat([p.grad.flatten() for p in m.parameters()]),torch.cat([b.flatten() for n,b in m.named_buffers() if "running" in n]),m.conv1.weight.grad,m.bn1.weight.grad
ref=step(copy.deepcopy(m).double(),x.double(),False)
for on in (False,True): print([f"{float((a-b).norm()/b.norm()):.1e}" for a,b in zip(step(copy.deepcopy(m),x,on),ref)])
