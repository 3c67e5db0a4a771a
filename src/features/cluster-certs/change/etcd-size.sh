# Needs etcd.sh.

emit_etcd_size() { if find_etcd_members; then emit etcd-size "$etcd_size"; fi; }
