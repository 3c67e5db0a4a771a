// Loaded on demand, because most folders have no proxy and start-up is most of a small command's time.
export const loadNewcomer = () => import('./newcomer.js')
export const loadSetup = () => import('./setup.js')
export const loadTakeBack = () => import('./take-back.js')
