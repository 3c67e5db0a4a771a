// Loaded on demand, because most folders have no proxy and start-up is most of a small command's time.
export const loadProxyBootstrap = () => import('./bootstrap.js')
export const loadProxyRemoval = () => import('./remove.js')
