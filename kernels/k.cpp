#include <immintrin.h>
#include <cstring>
#include <cstdlib>
#include <algorithm>
typedef __m256 v8; typedef long L;
#define LD _mm256_loadu_ps
#define ST _mm256_storeu_ps
#define Z _mm256_setzero_ps()
#include "tr.h"
alignas(64) static float zero[1024],dump[1024];
static float*buf(int i,L n){static float*p[4];static L s[4];if(s[i]<n){free(p[i]);p[i]=(float*)aligned_alloc(64,(n*4+63)/64*64);s[i]=n;}return p[i];}
template<int R> static inline void micro(L K,const float*A,L rs,L cs,const float*B,L ldb,float*C,L ldc,bool acc,const char*&pf){
 v8 c[R][2];
 #pragma GCC unroll 6
 for(int r=0;r<R;r++){c[r][0]=Z;c[r][1]=Z;_mm_prefetch(C+r*ldc,_MM_HINT_T0);}
 const char*q=pf;
 #pragma GCC unroll 2
 for(L k=0;k<K;k++){v8 b0=LD(B),b1=LD(B+8);_mm_prefetch(q,_MM_HINT_T1);q+=8;
  #pragma GCC unroll 6
  for(int r=0;r<R;r++){v8 a=_mm256_broadcast_ss(A+r*rs);c[r][0]=_mm256_fmadd_ps(a,b0,c[r][0]);c[r][1]=_mm256_fmadd_ps(a,b1,c[r][1]);}
  A+=cs;B+=ldb;}
 pf=q;
 #pragma GCC unroll 6
 for(int r=0;r<R;r++){if(acc){c[r][0]+=LD(C+r*ldc);c[r][1]+=LD(C+r*ldc+8);}ST(C+r*ldc,c[r][0]);ST(C+r*ldc+8,c[r][1]);}
}
// C[M x 64] (+)= A[M x K] B[K x 64]
static void __attribute__((noinline)) gemm(L M,L K,const float*A,L rs,L cs,const float*B,L ldb,float*C,L ldc,bool acc,const void*next){
 const char*pf=(const char*)next;
 for(L i=0;i<M;){L left=M-i;int R=(left>=6&&left!=8)?6:left>=4?4:1;
  for(int j=0;j<64;j+=16){
   if(R==6)micro<6>(K,A+i*rs,rs,cs,B+j,ldb,C+i*ldc+j,ldc,acc,pf);
   else if(R==4)micro<4>(K,A+i*rs,rs,cs,B+j,ldb,C+i*ldc+j,ldc,acc,pf);
   else micro<1>(K,A+i*rs,rs,cs,B+j,ldb,C+i*ldc+j,ldc,acc,pf);}
  i+=R;}
}
typedef void(*TR)(float*const*,float*const*);
// Transform tiles t0..t0+T of an image batch to or from the buffer V.
static void tiles(TR f,bool to,int side,int off,int m,float*x,L H,L C,L t0,L T,float*V,L ps){
 L n1=(H+m-1)/m,a=m+2;float*px[81],*pv[81];
 for(L t=0;t<T;t++){L g=t0+t,n=g/(n1*n1),y0=g/n1%n1*m-off,x0=g%n1*m-off;
  for(int i=0;i<side;i++)for(int j=0;j<side;j++){L y=y0+i,u=x0+j;px[i*side+j]=(y<0||u<0||y>=H||u>=H)?(to?zero:dump):x+((n*H+y)*H+u)*C;}
  for(int p=0;p<a*a;p++)pv[p]=V+p*ps+t*(C+16);
  for(L c=0;c<C;c+=64){if(to)f(px,pv);else f(pv,px);
   if(c+64<C){for(int p=0;p<side*side;p++)px[p]+=64;for(int p=0;p<a*a;p++)pv[p]+=64;}}}
}
extern "C"{
// w[9][C][K] <-> U[p][K/64][C][64], with 16 floats between positions
void weights(L m,L back,float*w,float*U,L C,L K){L P=(m+2)*(m+2),us=C*K+80;float*pw[9],*pu[81];
 for(L k=0;k<K;k+=64)for(L c=0;c<C;c++){for(int p=0;p<9;p++)pw[p]=w+(p*C+c)*K+k;for(int p=0;p<P;p++)pu[p]=U+p*us+k*C+c*64;
  if(back)(m==4?gt4:gt7)(pu,pw);else(m==4?g4:g7)(pw,pu);}}
void conv(L m,L T0,float*x,float*U,float*y,L N,L H,L C,L K){L P=(m+2)*(m+2),n1=(H+m-1)/m,all=N*n1*n1,us=C*K+80,vs=(T0*(C+16))|16,ms=(T0*(K+16))|16;
 float*V=buf(0,P*vs),*M=buf(1,P*ms);
 for(L t=0;t<all;t+=T0){L T=std::min(T0,all-t);
  tiles(m==4?bt4:bt7,true,m+2,1,m,x,H,C,t,T,V,vs);
  for(L p=0;p<P;p++)for(L k=0;k<K;k+=64){float*B=U+p*us+k*C;gemm(T,C,V+p*vs,C+16,1,B,64,M+p*ms+k,K+16,false,B+64*C);}
  tiles(m==4?at4:at7,false,m,0,m,y,H,K,t,T,M,ms);}}
void wgrad(L m,L T0,float*x,float*dy,float*dw,L N,L H,L C,L K){L P=(m+2)*(m+2),n1=(H+m-1)/m,all=N*n1*n1,us=C*K+80,vs=(T0*(C+16))|16,ms=(T0*(K+16))|16;
 float*V=buf(0,P*vs),*M=buf(1,P*ms),*U=buf(2,P*us);
 for(L t=0;t<all;t+=T0){L T=std::min(T0,all-t);
  tiles(m==4?bt4:bt7,true,m+2,1,m,x,H,C,t,T,V,vs);tiles(m==4?a4:a7,true,m,0,m,dy,H,K,t,T,M,ms);
  for(L p=0;p<P;p++)for(L k=0;k<K;k+=64)gemm(C,T,V+p*vs,1,C+16,M+p*ms+k,K+16,U+p*us+k*C,64,t>0,M+(p+1)*ms+k*T);}
 weights(m,1,dw,U,C,K);}
// Stride-2 convolutions by unfolding. mode 0: y = col W; 1: dW = col' y; 2: x = fold(y W'). W is [cols/64][rows][64].
void strided(L mode,L T0,float*x,float*W,float*y,L N,L H,L C,L K,L S){L O=H/2,pad=S/2,D=S*S*C,ld=(D+31)/16*16,all=N*O*O;float*col=buf(0,T0*ld+64);
 if(mode==2)memset(x,0,N*H*H*C*4);
 for(L t0=0;t0<all;t0+=T0){L T=std::min(T0,all-t0);float*Y=y+t0*K;
  if(mode==2)for(L d=0;d<D;d+=64)gemm(T,K,Y,K,1,W+d*K,64,col+d,ld,false,W+(d+64)*K);
  for(L t=0;t<T;t++){L g=t0+t,n=g/(O*O),y0=g/O%O*2-pad,x0=g%O*2-pad,lo=std::max(0L,-x0),hi=std::min(S,H-x0);
   for(L i=0;i<S;i++){float*c=col+t*ld+i*S*C;L v=y0+i;float*s=x+((n*H+v)*H+x0)*C;bool out=v<0||v>=H;
    if(mode==2){if(!out)for(L e=lo*C;e<hi*C;e+=8)ST(s+e,LD(s+e)+LD(c+e));}
    else{if(out||lo||hi<S)memset(c,0,S*C*4);if(!out)memcpy(c+lo*C,s+lo*C,(hi-lo)*C*4);}}}
  if(mode==0)for(L k=0;k<K;k+=64)gemm(T,D,col,ld,1,W+k*D,64,Y+k,K,false,k+64<K?W+(k+64)*D:Y+T*K);
  if(mode==1)for(L k=0;k<K;k+=64)gemm(D,T,col,1,ld,Y+k,K,W+k*D,64,t0>0,Y+T*K);}}
#define BLOCKS(body) for(L r0=0;r0<R;r0+=64){alignas(64) float s[512]={},q[512]={};for(L r=r0;r<std::min(R,r0+64);r++)for(L c=0;c<C;c+=8){L i=r*C+c;body}for(L c=0;c<C;c++){o[c]+=s[c];o[C+c]+=q[c];}}
void stats(float*x,float*shift,double*o,L R,L C){BLOCKS(v8 v=LD(x+i)-LD(shift+c);ST(s+c,LD(s+c)+v);ST(q+c,LD(q+c)+v*v);)}
void apply(float*x,float*a,float*b,float*res,float*y,L relu,L R,L C){for(L r=0;r<R;r++)for(L c=0;c<C;c+=8){L i=r*C+c;v8 v=LD(x+i)*LD(a+c)+LD(b+c);if(res)v+=LD(res+i);ST(y+i,relu?_mm256_max_ps(Z,v):v);}}
// g = dy where y > 0; sums of g and of g (x - mean)
void reduce(float*dy,float*y,float*x,float*mean,float*g,double*o,L R,L C){BLOCKS(v8 v=LD(dy+i);if(y){v=_mm256_and_ps(v,_mm256_cmp_ps(LD(y+i),Z,_CMP_GT_OQ));ST(g+i,v);}ST(s+c,LD(s+c)+v);ST(q+c,LD(q+c)+v*(LD(x+i)-LD(mean+c)));)}
void back(float*g,float*x,float*a,float*b,float*d,float*dx,L R,L C){for(L r=0;r<R;r++)for(L c=0;c<C;c+=8){L i=r*C+c;ST(dx+i,LD(g+i)*LD(a+c)+LD(x+i)*LD(b+c)+LD(d+c));}}
// relu(maxpool(a x + b)), with the winning x and its place
void pool(float*x,float*a,float*b,float*y,float*won,float*at,L N,L H){const L C=64;L O=H/2;
 for(L n=0;n<N;n++)for(L u=0;u<O;u++)for(L v=0;v<O;v++)for(L c=0;c<C;c+=8){v8 best=_mm256_set1_ps(-1e38f),bx=Z,bi=Z,A=LD(a+c),B=LD(b+c);
  for(int i=u?0:1;i<3;i++)for(int j=v?0:1;j<3;j++){v8 X=LD(x+((n*H+2*u+i-1)*H+2*v+j-1)*C+c),z=X*A+B;
   if(won){v8 k=_mm256_cmp_ps(z,best,_CMP_GT_OQ);bx=_mm256_blendv_ps(bx,X,k);bi=_mm256_blendv_ps(bi,_mm256_set1_ps(i*3+j),k);}best=_mm256_max_ps(best,z);}
  L o=((n*O+u)*O+v)*C+c;ST(y+o,_mm256_max_ps(Z,best));if(won){ST(won+o,bx);ST(at+o,bi);}}}
// in place: x becomes its gradient
void unpool(float*g,float*at,float*x,float*a,float*b,float*d,L N,L H){const L C=64;L O=H/2;
 for(L n=0;n<N;n++)for(L y=0;y<H;y++)for(L w=0;w<H;w++)for(L c=0;c<C;c+=8){v8 s=Z;
  for(L u=y/2;u<=std::min((y+1)/2,O-1);u++)for(L v=w/2;v<=std::min((w+1)/2,O-1);v++){L o=((n*O+u)*O+v)*C+c;s+=_mm256_and_ps(LD(g+o),_mm256_cmp_ps(LD(at+o),_mm256_set1_ps((y-2*u+1)*3+w-2*v+1),_CMP_EQ_OQ));}
  float*p=x+((n*H+y)*H+w)*C+c;ST(p,s*LD(a+c)+LD(p)*LD(b+c)+LD(d+c));}}
}
