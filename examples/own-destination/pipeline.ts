import { pipeline } from 'millrace';
import { memory } from './memory.js';

const destination = memory();
await pipeline({ name: 'own-destination', destination }).run([{ id: 1, tags: ['gift', 'rush'] }], { table: 'orders' });
console.table(destination.readRows('main', 'orders__tags'), ['value', '_mr_list_idx']);
