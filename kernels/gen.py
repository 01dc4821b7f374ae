from fractions import Fraction as Q
import numpy as np
def mats(m, pts):
    a=m+2; pts=[Q(p) for p in pts]
    def poly(roots):
        c=[Q(1)]
        for r in roots: c=[x-r*y for x,y in zip([Q(0)]+c,c+[Q(0)])]
        return c
    AT=[[p**i for p in pts]+[Q(i==m-1)] for i in range(m)]
    G=[];BT=[]
    for p in pts:
        o=[q for q in pts if q!=p]; n=Q(1)
        for q in o: n*=p-q
        G.append([p**k/n for k in range(3)]); BT.append(poly(o)+[Q(0)])
    G.append([0,0,1]); BT.append(poly(pts))
    return [np.array(x,float) for x in (BT,AT,G)]
def lin(row):
    t=sorted([(abs(c)!=1,j,c) for j,c in enumerate(row) if c],key=lambda z:z[:2])
    return "".join((f"+x{j}" if c==1 else f"-x{j}" if c==-1 else f"+x{j}*({float(c)!r}f)") for _,j,c in t).lstrip("+")
def fn(name,M,store="ST"):
    no,ni=M.shape
    s=f"static void {name}(float*const*in,float*const*out){{v8 t[{no}][{ni}][8];\n"
    s+=f"for(int j=0;j<{ni};j++)for(int c=0;c<8;c++){{"+"".join(f"v8 x{i}=LD(in[{i*ni}+j]+8*c);" for i in range(ni))+"".join(f"t[{o}][j][c]={lin(M[o])};" for o in range(no))+"}\n"
    s+=f"for(int i=0;i<{no};i++){{"+"".join(f"float*o{o}=out[i*{no}+{o}];" for o in range(no))+"for(int c=0;c<8;c++){"+"".join(f"v8 x{j}=t[i][{j}][c];" for j in range(ni))+"".join(f"{store}(o{o}+8*c,{lin(M[o])});" for o in range(no))+"}}}\n"
    return s
s=""
for m,pts in {4:[0,Q(2,3),-Q(2,3),Q(3,2),-Q(3,2)],7:[Q(1,4),-Q(1,4),Q(3,4),-Q(3,4),Q(4,3),-Q(4,3),4,-4]}.items():
    BT,AT,G=mats(m,pts)
    s+=fn(f"bt{m}",BT)+fn(f"at{m}",AT)+fn(f"g{m}",G)+fn(f"a{m}",AT.T)+fn(f"gt{m}",G.T)
open("tr.h","w").write(s)
