(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* As replay_cover.ml, for visits. *)
open Slots
open Visits
open Replay

let run (scenario : Log.scenario) schedule =
  let rings = rings_of scenario and favoured = ref 0 and named = ref 0 in
  let flows = count_to scenario.connections in
  let take_class _ =
    let id = !named in
    named := 0;
    count_if (id > 0) "named visits";
    id
  in
  let filler =
    fillers schedule
      {
        connections = scenario.connections;
        written = (fun s f _ _ -> (rings.ring s f).written);
        favoured = (fun _ -> !favoured);
        named = take_class;
      }
  in
  let world = ref Door.{ shown = start (scenario.up Client); hidden = filler.empty; door = [] } in
  let happen events = world := Door.steps (shaper schedule) filler events !world in
  let slots = Hashtbl.create 64 in

  let take s = function
    | Log.Arrived number -> happen [ Arrive (fst (Hashtbl.find slots (peer s, number))).h_slot ]
    | Log.Acked _ -> assert false
  in
  (* The engine reads rings in the order of their places, and the last class stands. *)
  let note_class (connection, (ring : Log.ring)) =
    if ring.exchange <> (rings.ring Server (connection + 1)).exchange then named := ring.indicated
  in
  let check_fresh s (cell : Log.cell) (before : streams) h =
    let k = h.h_course and filled = !world.hidden.filled s in
    let next = match k.next with Some p -> (p.cells lsl 16) + (p.pause / 1_000_000) | None -> 0 in
    let moved = List.filter (fun f -> filled f <> before.filled s f) flows in
    expect
      (cell.kind = None && cell.cells = k.this.cells && cell.flow = next && cell.more = h.h_more)
      "a slot's header differs";
    expect
      (if cell.stream = 0 then moved = []
       else moved = [ cell.stream ] && filled cell.stream = Marks.mark cell.upto cell.fin)
      "a slot's bytes or FIN differ";
    count "visit slots";
    count_if (cell.flags land 8 > 0) "added slots";
    count_if (cell.flags land 16 > 0) "unnamed visits";
    count_if (s = Server && k.next = None && moved <> []) "idle rounds with bytes";
    Hashtbl.add slots (s, cell.slot) (h, cell)
  in
  let send s (floor, (cell : Log.cell)) =
    let before = !world in
    match Hashtbl.find_opt slots (s, cell.slot) with
    | Some (h, first) ->
        happen [ Resend (s, h) ];
        expect (sent_between before.shown.net !world.shown.net = Again h && cell = first)
          "a repeat differs";
        count "repeated slots"
    | None -> (
        favoured := cell.stream;
        happen [ Slot (s, floor) ];
        match sent_between before.shown.net !world.shown.net with
        | Fresh h -> check_fresh s cell before.hidden h
        | _ -> assert false)
  in
  (* What model/Fitting.v rests on: an end that awaits no slot has been given everything. *)
  let check_end s f =
    if !world.hidden.awaited s = [] then
      expect (rings.released s f = Marks.connected (!world.hidden.filled (peer s) f))
        "the releases differ"
  in
  each_epoch scenario (fun e ->
      let s = e.side in
      if s = Server then List.iter note_class (List.rev e.rings);
      rings.update e;
      happen [ Wait (e.time - !world.shown.net.now) ];
      List.iter (take s) e.inputs;
      happen [ Look s ];
      Option.iter (fun room -> happen [ Window (s, room) ]) e.room;
      List.iter (send s) e.sent;
      let before = !world.shown.net in
      happen [ Slot (s, 0) ];
      expect_no_slot before !world.shown.net;
      List.iter (check_end s) flows)
