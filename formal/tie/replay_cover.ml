(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* As replay_exchanges.ml, for cover. *)
open Slots
open Cover
open Replay

let run (scenario : Log.scenario) schedule =
  let rings = rings_of scenario and favoured = ref 0 in
  let filler =
    fillers schedule
      {
        connections = scenario.connections;
        written = (fun s f _ -> (rings.ring s f).written);
        favoured = (fun _ _ -> !favoured);
      }
  in
  let tunnel = start schedule (scenario.up Client) (scenario.up Server) in
  let world = ref Door.{ shown = tunnel; hidden = filler.empty; door = [] } in
  let happen events = world := Door.steps (shaper schedule) filler events !world in
  let slots = Hashtbl.create 64 in

  let take s = function
    | Log.Arrived number ->
        happen [ Arrive (s, (fst (Hashtbl.find slots (peer s, number))).h_slot) ]
    | Log.Acked _ -> assert false
  in
  let check_fresh s (cell : Log.cell) h =
    expect (cell.kind = None && cell.flow = h.h_step) "a slot's header differs";
    expect
      (match !world.hidden.frames s h.h_slot with
      | None -> cell.stream = 0
      | Some frame -> frame.f_flow = cell.stream && frame.f_to = Marks.mark cell.upto cell.fin)
      "a slot's bytes or FIN differ";
    count (if schedule.burst = 0 then "constant cover slots" else "burst slots");
    Hashtbl.add slots (s, cell.slot) (h, cell)
  in
  let send (e : Log.epoch) (floor, (cell : Log.cell)) =
    let before = !world.shown.net in
    match Hashtbl.find_opt slots (e.side, cell.slot) with
    | Some (h, first) ->
        happen [ Resend (e.side, h.h_slot) ];
        expect (sent_between before !world.shown.net = Again h && cell = first) "a repeat differs";
        count "repeated slots"
    | None -> (
        favoured := cell.stream;
        happen [ Slot (e.side, floor, e.rest) ];
        match sent_between before !world.shown.net with
        | Fresh h -> check_fresh e.side cell h
        | _ -> assert false)
  in
  (* The engine keeps no list of holes, and so may lag while one is open. *)
  let check_end s f =
    let given = lookup (Marks.mark 0 false) !world.hidden.given s f in
    let holes = lookup [] !world.hidden.early s f <> [] in
    expect (if holes then rings.released s f <= given else rings.released s f = given)
      "the releases differ"
  in
  each_epoch scenario (fun e ->
      let s = e.side in
      rings.update e;
      happen [ Wait (e.time - !world.shown.net.now) ];
      List.iter (take s) e.inputs;
      happen [ Look s ];
      Option.iter (fun room -> happen [ Window (s, room) ]) e.room;
      List.iter (send e) e.sent;
      let before = !world.shown.net in
      happen [ Slot (s, 0, e.rest) ];
      expect_no_slot before !world.shown.net;
      List.iter (check_end s) (count_to scenario.connections))
