// A job is JSON that names one history's source and pipeline: `{ driverName, targetName, name, folder }`.
import { pipeline } from 'millrace';
import { join } from 'node:path';
import { TARGETS } from '../targets.mjs';

export const loadDriver = (driverName) => import(`./drivers/${driverName}.mjs`);

export const workDirOf = ({ folder }) => join(folder, 'work');

/** Small pages give many checkpoints, and transactions that span pages. */
export async function openJob(job) {
  const { destination } = await import(TARGETS[job.targetName].module.href);
  const options = { name: 'bank', dataset: job.name, workDir: workDirOf(job), progress: false, pageSize: 100 };
  return {
    pipe: pipeline({ ...options, destination: await destination(job.folder) }),
    source: await (await loadDriver(job.driverName)).source(job.name),
  };
}
