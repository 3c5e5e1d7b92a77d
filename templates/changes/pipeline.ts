import { exitWithError } from 'millrace';
import config from './millrace.config.js';

const warehouse = config.pipeline('changes');

// A wrong address stops this first run, where follow() would keep trying.
await warehouse.run().catch(exitWithError);

warehouse.events$.subscribe((event) => {
  if (event.type !== 'committed') return;
  for (const [table, { rows }] of Object.entries(event.tables)) console.log(`${table}: ${rows} new or changed`);
});
console.log('Following the changes. Press Ctrl-C to stop.');
await warehouse.follow({ every: '5s' }).catch(exitWithError);
