import { PipelineError, systemErrorCode } from './errors.js';

/**
 * Imports an optional peer. `user` is what needs it, as in `postgres()`, and `install` the arguments for `npm install`.
 */
export async function importPeer<Module>(user: string, install: string, load: () => Promise<Module>): Promise<Module> {
  try {
    return await load();
  } catch (error) {
    if (!systemErrorCode(error)?.endsWith('MODULE_NOT_FOUND')) throw error;
    throw new PipelineError(
      'MISSING_PACKAGE',
      `${user} needs a package that is not installed. Run: npm install ${install}`,
      { cause: error },
    );
  }
}
