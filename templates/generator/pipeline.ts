import { duckdb, pipeline } from 'millrace';
import { HelpDeskApi } from './api.js';
import { HelpDesk } from './source.js';

const helpDesk = pipeline({ name: 'help_desk', destination: duckdb('help_desk.duckdb') });
await helpDesk.run(new HelpDesk(new HelpDeskApi()));

console.table(
  await helpDesk.query(`
    SELECT subject, reporter__team AS team, count(replies.ticket_id) AS replies
    FROM tickets LEFT JOIN replies ON replies.ticket_id = tickets.id
    GROUP BY ALL ORDER BY replies DESC`),
);
