// The child process of `runAndKill`: one whole run, which dies by SIGKILL at the moment that it is given.
import { openPipeline } from './faults.mjs';
import { buildSource } from './source.mjs';
import { TARGETS } from './targets.mjs';

const world = JSON.parse(process.argv[2]);

function reach(moment) {
  if (moment === world.moment) process.kill(process.pid, 'SIGKILL');
}

const target = await import(TARGETS[world.targetName].module.href);
await target.onCommitStep?.(reach);
const pipe = openPipeline(world, await target.destination(world.folder));
pipe.events$.subscribe((event) => reach('stage' in event ? event.type.replace('stage', event.stage) : event.type));
await pipe.run(world.tenants.map((tenant) => buildSource(world, tenant)));
