/** The flag by which the API server and metrics-server are told whom to trust for kubelets. */
export const CA_FLAG = 'kubelet-certificate-authority'
