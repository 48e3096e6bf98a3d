from evalkit.models import Model
MODEL = Model("cross-encoder/nli-deberta-v3-small", backend="local")
def pooled(s):
    w=min(s,default=1.0)
    return w if w>=.5 else (w+.5*sum(x>=.5 for x in s)/len(s))/2
