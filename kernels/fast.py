import ctypes, torch
from pathlib import Path
from timm.models import resnet
lib=ctypes.CDLL(str(Path(__file__).with_name("k.so"))); CL=torch.channels_last
def call(name,*a):
    getattr(lib,name)(*[ctypes.c_void_p(x.data_ptr()) if torch.is_tensor(x) else ctypes.c_long(x or 0) for x in a])
cl=lambda x:x.contiguous(memory_format=CL)
new=lambda n,c,h:torch.empty(n,c,h,h,memory_format=CL)
PLAN={56:(4,48),28:(4,96),14:(7,132),7:(7,132)}
ST={224:96,56:96,28:192,14:192}
def wino_w(w9,m):
    _,_,C,K=w9.shape; U=torch.empty((m+2)**2*(C*K+80)); call("weights",m,0,w9.contiguous(),U,C,K); return U
def wino(x,U,K):
    N,C,H,_=x.shape; y=new(N,K,H); call("conv",*PLAN[H],x,U,y,N,H,C,K); return y
def pack(M): return M.reshape(len(M),-1,64).transpose(0,1).contiguous()
def prep(w,H,stride):
    w9=w.permute(2,3,1,0)
    return wino_w(w9,PLAN[H][0]) if stride==1 else pack(w9.reshape(-1,len(w)))
def fwd(x,U,w,stride):
    if stride==1: return wino(x,U,len(w))
    N,C,H,_=x.shape; y=new(N,len(w),H//2); call("strided",0,ST[H],x,U,y,N,H,C,len(w),w.shape[2]); return y
class Conv(torch.autograd.Function):
    @staticmethod
    def forward(ctx,x,w,stride):
        x=cl(x); ctx.save_for_backward(x,w); ctx.stride=stride
        return fwd(x,prep(w,x.shape[2],stride),w,stride)
    @staticmethod
    def backward(ctx,dy):
        x,w=ctx.saved_tensors; dy=cl(dy); N,C,H,_=x.shape; K,_,S,_=w.shape; dx=None
        if ctx.stride==1:
            dx=wino(dy,wino_w(w.permute(2,3,0,1).flip(0,1),PLAN[H][0]),C)
            dw=torch.empty(3,3,C,K); call("wgrad",*PLAN[H],x,dy,dw,N,H,C,K)
        else:
            dw=torch.empty(K//64,S*S*C,64); call("strided",1,ST[H],x,dw,dy,N,H,C,K,S); dw=dw.transpose(0,1).reshape(S,S,C,K)
            if ctx.needs_input_grad[0]:
                dx=new(N,C,H); call("strided",2,ST[H],dx,pack(w.permute(0,2,3,1).reshape(K,-1)),dy,N,H,C,K,S)
        return dx,dw.permute(3,2,0,1),None
def moments(x,bn):
    C=x.shape[1]; R=x.numel()//C; o=torch.zeros(2,C,dtype=torch.float64); shift=bn.running_mean.clone()
    call("stats",x,shift,o,R,C); d=o[0]/R; var=(o[1]/R-d*d).clamp(min=0); mean=(shift+d).float()
    bn.running_mean.lerp_(mean,bn.momentum); bn.running_var.lerp_((var*R/(R-1)).float(),bn.momentum); bn.num_batches_tracked+=1
    return mean,(var+bn.eps).rsqrt().float()
def grads(dy,y,x,mean,inv,w,R):
    C=len(w); o=torch.zeros(2,C,dtype=torch.float64); g=dy if y is None else torch.empty_like(dy)
    call("reduce",dy,y,x,mean,g,o,x.numel()//C,C); a=w*inv; b=-a*inv*inv*o[1]/R; d=-a*o[0]/R-b*mean
    return g,a,b.float(),d.float(),(o[1]*inv).float(),o[0].float()
class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx,x,w,b,res,bn,relu):
        mean,inv=moments(x,bn); C=len(w); y=torch.empty_like(x); a=w*inv
        call("apply",x,a,b-a*mean,res,y,relu,x.numel()//C,C); ctx.save_for_backward(x,y if relu else None,mean,inv,w); ctx.res=res is not None
        return y
    @staticmethod
    def backward(ctx,dy):
        x,y,mean,inv,w=ctx.saved_tensors; R=x.numel()//len(w)
        g,a,b,d,dw,db=grads(cl(dy),y,x,mean,inv,w,R); dx=x.detach(); call("back",g,x,a,b,d,dx,R,len(w))
        return dx,dw,db,g if ctx.res else None,None,None
class Stem(torch.autograd.Function):
    @staticmethod
    def forward(ctx,x,w,b,bn):
        mean,inv=moments(x,bn); N,C,H,_=x.shape; y,won,at=(new(N,C,H//2) for _ in range(3)); a=w*inv
        call("pool",x,a,b-a*mean,y,won,at,N,H); ctx.save_for_backward(x,y,won,at,mean,inv,w); return y
    @staticmethod
    def backward(ctx,dy):
        x,y,won,at,mean,inv,w=ctx.saved_tensors
        g,a,b,d,dw,db=grads(cl(dy),y,won,mean,inv,w,x.numel()//64); call("unpool",g,at,x,a,b,d,len(x),x.shape[2])
        return x.detach(),dw,db,None
def conv(c,x):
    if c.training: return Conv.apply(x,c.weight,c.stride[0])
    key=(c.weight.data_ptr(),c.weight._version,x.shape[2])
    if c.__dict__.get("_key")!=key: c.__dict__.update(_key=key,_U=prep(c.weight.detach(),x.shape[2],c.stride[0]))
    return fwd(cl(x),c._U,c.weight,c.stride[0])
def affine(bn):
    a=bn.weight*(bn.running_var+bn.eps).rsqrt(); return a,bn.bias-a*bn.running_mean
def norm(bn,x,res=None,relu=1):
    if bn.training: return Norm.apply(x,bn.weight,bn.bias,res,bn,relu)
    call("apply",x,*affine(bn),res,x,relu,x.numel()//x.shape[1],x.shape[1]); return x
ON=True
def usable(owner,x,mods):
    return ON and x.dtype==torch.float32 and x.shape[2]==x.shape[3] and x.shape[2] in (224,56,28,14,7) and len(x)>2 and owner.training==torch.is_grad_enabled() and not any(m._forward_hooks or m._forward_pre_hooks for m in mods)
block0,features0=resnet.BasicBlock.forward,resnet.ResNet.forward_features
def block(s,x):
    if not usable(s,x,list(s.modules())[1:]): return block0(s,x)
    x=cl(x); short=x if s.downsample is None else norm(s.downsample[1],conv(s.downsample[0],x),relu=0)
    return norm(s.bn2,conv(s.conv2,norm(s.bn1,conv(s.conv1,x))),short)
def features(s,x):
    if not usable(s,x,[s.conv1,s.bn1,s.act1,s.maxpool]): return features0(s,x)
    if s.training: y=Stem.apply(conv(s.conv1,x),s.bn1.weight,s.bn1.bias,s.bn1)
    else:
        y=new(len(x),64,56); a,b=affine(s.bn1)
        for i in range(len(x)): call("pool",conv(s.conv1,x[i:i+1]),a,b,y[i],None,None,1,112)
    return s.layer4(s.layer3(s.layer2(s.layer1(y))))
resnet.BasicBlock.forward,resnet.ResNet.forward_features=block,features
