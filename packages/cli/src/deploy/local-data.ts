// A destination on the local disk. The pod's own files are read-only and go with it, so that needs a volume.
import type { Trace } from '@millrace/core';
import { readFileSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import type { DeployOptions } from './options.js';
import { insideProject, type Project } from './project.js';

const DEFAULT_BYTES = 10 * 2 ** 30;

export interface LocalData {
  /** Of the volume, when there is one. */
  readonly bytes?: number;
  /** The destination's path in the project. What was loaded there must stay out of the image. */
  readonly path?: string;
  readonly warnings: readonly string[];
}

export function localData(trace: Trace | undefined, project: Project, { data, workers }: DeployOptions): LocalData {
  const [, location = ''] = /^(?:duckdb|files):(.*)$/s.exec(trace?.destination ?? '') ?? [];
  const isLocal = trace ? isAbsolute(location) : /\bduckdb\(/.test(readFileSync(project.module, 'utf8'));
  const path = trace && isLocal ? insideProject(location) : undefined;
  if (workers !== undefined)
    return {
      path,
      warnings: isLocal
        ? [
            'The pipeline seems to load into a local file, but workers share no disk. Give them a destination that is a server or a bucket.',
          ]
        : [],
    };
  const bytes = data === false ? undefined : (data ?? (isLocal ? DEFAULT_BYTES : undefined));
  // A folder of the project is only a link on the volume, to the read-only one in the image.
  const isElsewhere = trace && isLocal && bytes !== undefined && (!path || path.includes('/'));
  return {
    bytes,
    path,
    warnings: isElsewhere
      ? [
          `The run ${trace.runId} loaded into ${location}. In the pod, only /data keeps files: give the destination a name without a folder, or a path under /data.`,
        ]
      : [],
  };
}
