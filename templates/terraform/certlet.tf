# Bootstraps each machine as it is made, before kubeadm join. Many bootstraps can share one folder at once.
# It was run with Terraform and OpenTofu 1.11, with existing hosts in place of aws_instance.
#
# - Run "certlet pki init --dir cluster" once, and commit the folder. Commit it again after each apply.
# - In CI, give the CA key through CERTLET_CA_KEY_FILE.
# - For a machine that is still booting, add --wait --sentinel /var/lib/cloud/instance/boot-finished. cloud-init writes
#   that file even if a step failed. To wait for success, end your script with "&& touch /run/ready" and name that file.
# - --accept-new-host-key trusts whoever answers first. If the provider tells you the host key, add it to known_hosts.
# - ssh-keygen -R lets a later machine reuse the address. It fails where there is no known_hosts, hence "|| true".
resource "terraform_data" "kubelet_certificate" {
  for_each         = aws_instance.worker
  triggers_replace = each.value.id
  input            = { name = each.key, target = each.value.private_ip, dir = "${path.root}/cluster" }

  provisioner "local-exec" {
    command = "certlet node bootstrap \"$NAME\" --target \"$TARGET\" --user ubuntu --accept-new-host-key --replace"
    environment = {
      NAME        = each.key
      TARGET      = each.value.private_ip
      CERTLET_DIR = self.input.dir
    }
  }

  provisioner "local-exec" {
    when        = destroy
    command     = "certlet node remove \"$NAME\" && { ssh-keygen -R \"$TARGET\" || true; }"
    environment = { NAME = self.input.name, TARGET = self.input.target, CERTLET_DIR = self.input.dir }
  }
}
