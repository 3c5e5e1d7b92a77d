import { pipeline } from 'millrace';
import { sqlite } from './src/index.js';

const fleet = pipeline({ name: 'fleet', destination: sqlite('data') });
const options = { table: 'boats', writeDisposition: 'scd2', primaryKey: 'id' };

await fleet.run([{ id: 1, name: 'Tern', harbour: 'Bergen' }], options);
await fleet.run([{ id: 1, name: 'Tern', harbour: 'Tromsø' }], options);
console.table(await fleet.query('SELECT name, harbour, _mr_valid_to FROM boats ORDER BY _mr_valid_from'));
