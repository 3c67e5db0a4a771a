export { defaultFolder, openFolderOrNone } from './choose-folder.js'
export { runPlan } from './run-plan.js'
export { planSetup } from './setup.js'
export { planUndo } from './undo/undo.js'
