// Plans for a destination on the local disk. It needs a volume, since a pod's own files are read-only and go with it.
import type { Trace } from '@millrace/core';
import { readFileSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import { findConfigFile } from '../target/config.js';
import type { DeployOptions } from './options.js';
import { insideProject, type Project } from './project.js';

const DEFAULT_BYTES = 10 * 2 ** 30;

export interface LocalData {
  /** The size of the volume, when there is one. */
  readonly bytes?: number;
  /** The destination's path in the project. What was loaded there must stay out of the image. */
  readonly path?: string;
  readonly warnings: readonly string[];
}

export function planLocalData(trace: Trace | undefined, project: Project, { data, workers }: DeployOptions): LocalData {
  const [, location = ''] = /^(?:duckdb|files):(.*)$/s.exec(trace?.destination ?? '') ?? [];
  const namesDuckdb = (file: string | undefined): boolean => !!file && /\bduckdb\(/.test(readFileSync(file, 'utf8'));
  const isLocal = trace ? isAbsolute(location) : [project.module, findConfigFile()].some(namesDuckdb);
  const path = trace && isLocal ? insideProject(location) : undefined;
  if (workers !== undefined) {
    const warning =
      'The pipeline seems to load into a local file, but workers share no disk. ' +
      'Give them a destination that is a server or a bucket.';
    return { path, warnings: isLocal ? [warning] : [] };
  }
  if (data === false) return { path, warnings: [] };
  if (!isLocal) return { bytes: data, warnings: [] };

  const warnings: string[] = [];
  // On the volume, a folder of the project is only a link to the read-only one in the image.
  const missesVolume = !path || path.includes('/');
  if (trace && missesVolume)
    warnings.push(
      `The run ${trace.runId} loaded into ${location}. In the pod, only /data keeps files: ` +
        'give the destination a name without a folder, or a path under /data.',
    );
  return { bytes: data ?? DEFAULT_BYTES, path, warnings };
}
