export interface Ticket {
  id: number;
  subject: string;
  openedAt: string;
  reporter: { team: string; plan: string };
  labels: string[];
}

export interface Reply {
  ticketId: number;
  sentAt: string;
  body: string;
}

const TICKETS: Ticket[] = [
  {
    id: 1,
    subject: 'Invoice is missing',
    openedAt: '2025-03-03T08:12:00Z',
    reporter: { team: 'finance', plan: 'pro' },
    labels: ['billing'],
  },
  {
    id: 2,
    subject: 'Export times out',
    openedAt: '2025-03-04T13:45:00Z',
    reporter: { team: 'data', plan: 'pro' },
    labels: ['bug', 'urgent'],
  },
  {
    id: 3,
    subject: 'Add a dark theme',
    openedAt: '2025-03-06T16:20:00Z',
    reporter: { team: 'design', plan: 'free' },
    labels: [],
  },
];

const REPLIES: Reply[] = [
  { ticketId: 1, sentAt: '2025-03-03T09:00:00Z', body: 'Sent again just now.' },
  { ticketId: 2, sentAt: '2025-03-04T14:05:00Z', body: 'How many rows is it?' },
  { ticketId: 2, sentAt: '2025-03-04T14:31:00Z', body: 'About two million.' },
];

const PAGE_SIZE = 2;

/** Serves sample data from memory. Put your own client here. */
export class HelpDeskApi {
  async tickets(page: number): Promise<{ items: Ticket[]; hasMore: boolean }> {
    const end = (page + 1) * PAGE_SIZE;
    return { items: TICKETS.slice(end - PAGE_SIZE, end), hasMore: end < TICKETS.length };
  }

  async replies(ticketId: number): Promise<Reply[]> {
    return REPLIES.filter((reply) => reply.ticketId === ticketId);
  }
}
