// The ways in which a run fails or is killed.
import { pipeline } from 'millrace';
import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { buildSource } from './source.mjs';

const CHILD = fileURLToPath(new URL('killed-run.mjs', import.meta.url));
const FAULT_MESSAGE = 'A fault that the test injected';

/** One thread loads a few rows with less work than several. */
export const SETTINGS = { progress: false, cpuLimit: 1 };

export const workDirOf = ({ folder }) => join(folder, 'work');

/** Each run gets a new pipeline object, as a new process would. */
export function openPipeline(world, destination = world.destination) {
  return pipeline({ name: 'shop', destination, dataset: world.dataset, workDir: workDirOf(world), ...SETTINGS });
}

/** Gives an object like `target`, with some of its members replaced. */
function override(target, members) {
  return new Proxy(target, {
    get(_, name) {
      const member = Object.hasOwn(members, name) ? members[name] : target[name];
      return typeof member === 'function' ? member.bind(target) : member;
    },
  });
}

function withCommitHooks(destination, { beforeCommit, afterCommit }) {
  async function connect(options) {
    const client = await destination.connect(options);
    async function commit(...given) {
      beforeCommit?.();
      const result = await client.commit(...given);
      afterCommit?.();
      return result;
    }
    return override(client, { commit });
  }
  return override(destination, { connect });
}

/** For each fault: the hook that it strikes in, and whether it aborts the run instead of throwing. */
export const FAULTS = {
  'the source throws': { hook: 'onOrder' },
  'a transformer throws': { hook: 'onTransform' },
  'the destination throws before a commit': { hook: 'beforeCommit' },
  'the destination throws after a commit': { hook: 'afterCommit' },
  'the signal aborts during the read': { hook: 'onOrder', aborts: true },
  'the signal aborts before a commit': { hook: 'beforeCommit', aborts: true },
};

/** Runs with a fault that strikes the `nth` time its hook is called. Gives whether that failed the run. */
export async function runWithFault(world, name, nth) {
  const { hook, aborts } = FAULTS[name];
  const controller = new AbortController();
  let calls = 0;
  function strike() {
    if (++calls !== nth) return;
    if (aborts) controller.abort();
    else throw new Error(FAULT_MESSAGE);
  }

  const hooks = { [hook]: strike };
  const sources = world.tenants.map((tenant) => buildSource(world, tenant, hooks));
  try {
    await openPipeline(world, withCommitHooks(world.destination, hooks)).run(sources, { signal: controller.signal });
    return false;
  } catch (error) {
    const isInjected = controller.signal.aborted ? error.code === 'ABORTED' : error.message.includes(FAULT_MESSAGE);
    if (!isInjected) throw error;
    return true;
  }
}

/** Runs in a child process that sends itself SIGKILL at `moment`. Gives whether the run got that far. */
export async function runAndKill({ targetName, folder, dataset, code, tenants }, moment) {
  const job = JSON.stringify({ targetName, folder, dataset, code, tenants, moment });
  try {
    await promisify(execFile)(process.execPath, [CHILD, job]);
    return false;
  } catch (error) {
    if (error.signal !== 'SIGKILL') throw new Error(`The child process failed by itself: ${error.stderr}`);
    return true;
  }
}
