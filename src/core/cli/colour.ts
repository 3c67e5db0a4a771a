import chalk, { Chalk, chalkStderr } from 'chalk'

const plain = process.env.NO_COLOR ? new Chalk({ level: 0 }) : undefined

export const stdoutColour = plain ?? chalk
export const stderrColour = plain ?? chalkStderr
