export { successText as doneWithNotices } from './messages.js'
