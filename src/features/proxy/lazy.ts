// Loaded on demand, because most folders have no proxy and start-up is most of a small command's time.
export const loadProxyBootstrap = () => import('./bootstrap.js')
export const loadProxyInstaller = () => import('./installer.js')
export const loadTakeBack = () => import('./take-back.js')
