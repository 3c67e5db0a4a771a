// Loaded on demand, because few rotations need it and start-up is most of a small command's time.
export const loadNewControlPlane = () => import('./api-server/update.js')
