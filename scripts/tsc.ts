import { fileURLToPath } from 'node:url';

/** The compiler's launcher, to run with `node`. */
export const TSC: string = fileURLToPath(new URL('bin/tsc', import.meta.resolve('typescript/package.json')));
