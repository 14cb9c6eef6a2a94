(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* Each event keeps the invariant, and gets from the door only what the plan foretells. *)
From Pacer.proofs Require Export Invariant.

(* The door, as computed from public things alone. *)
Definition foretold P t q :=
  match q with
  | Class _ f k => class_id P f k
  | New _ f => N.b2n (ready P t f 1)
  | Pending _ Client f =>
      let g := go (at_end t Client f) in N.b2n (watched g && ready P t f (exchange g + 1))
  | Pending _ Server _ | Overdue _ _ _ => 0
  | Finished f => N.b2n (closes P f && (exchange (go (at_end t Client f)) =? exchanges P f))
  end.

(* Given these answers, the program gets no others, and ends in a state that meets the goal. *)
Fixpoint safe (F : filler handoff question (table stream)) (answers : question -> N)
    (goal : tunnel -> table stream -> Prop) (work : program handoff question tunnel) z :=
  match work with
  | Done t => goal t z
  | Tell h rest => safe F answers goal rest (tell F h z)
  | Ask q rest => answer F q z = answers q /\ safe F answers goal (rest (answers q)) z
  end.

Lemma queued_queue p o : queued (queue p o) = begun o + 1.
Proof. reflexivity. Qed.

Lemma bit_set b : (0 <? N.b2n b) = b.
Proof. now destruct b. Qed.

Lemma grid_after_is_after grid origin time : 0 < grid -> time < grid_after grid origin time.
Proof.
  intro. unfold grid_after. destruct (N.ltb_spec time origin); [assumption|].
  pose proof (N.mod_lt (time - origin) grid). lia.
Qed.

Section Steps.
  Variables (c : schedule) (P : plan) (upto : sizes) (T : tenants).
  Hypothesis Valid : valid c.
  Hypothesis Fit : messages_fit c P upto.
  Hypothesis Rule : keeps_the_rule c P upto T.
  Variables (t : tunnel) (z : table stream).
  Hypothesis I : invariant c P upto T t z.

  Notation keeps work := (safe (fillers c T) (foretold P t) (invariant c P upto T) work z).
  Let Sends := all_send _ _ _ _ _ _ I.
  Let Receives := all_receive _ _ _ _ _ _ I.
  Let Roles := all_roles _ _ _ _ _ _ I.
  Let Had s f := invariant_had _ _ _ _ _ _ s f I.

  (* Put what is known of flow f, in numbers, before the goal. *)
  Ltac numbers f := generalize (invariant_in_turn _ _ _ _ _ _ f I); unfold in_turn, releases.
  Ltac client f := numbers f; generalize (proj1 (Roles Client f)); unfold client_turns.
  Ltac server f :=
    numbers f; generalize (proj1 (Roles Server f)); unfold server_turns, deciding, looks_late.

  (* Leaves the new end's sending, receiving, finished parts and role, less what is unchanged. *)
  Ltac update :=
    eapply invariant_update with (1 := I);
    [ reflexivity | reflexivity | reflexivity | cbn; lia
    | first [left; reflexivity | right; split; reflexivity]
    | cbn; auto using incl_refl, incl_tl
    | try apply Sends | try apply Receives | try apply N.le_refl | try apply Roles ];
    cbn [tx rx go out inc].

  Lemma idle s f (o := tx (at_end t s f)) :
    finished o = queued o -> next o = None /\ begun o = queued o /\ left (src o) = 0.
  Proof.
    pose proof (fun H => proj1 (when_running _ _ _ _ _ _ (Sends s f) H)) as R. fold o in R.
    unfold finished, queued. destruct (next o); intro; [lia|split; [reflexivity|lia]].
  Qed.

  Lemma same_flows w : now w = time t -> invariant c P upto T (with_net t w) z.
  Proof.
    intro E. apply invariant_clock with (1 := I); unfold time in *; cbn; rewrite ?E; try easy.
    apply I.
  Qed.

  Lemma keeps_looked s : keeps (shaper c t (Looked s)).
  Proof.
    cbn. destruct (looking t s) eqn:L; [|exact I]. unfold looking in L.
    pose proof (fun x => grid_after_is_after (grid c) (grid_due (ticks t)) x (proj1 Valid)) as G.
    apply invariant_clock with (1 := I); try easy; destruct s; cbn in *; try easy; try apply I.
    - etransitivity; [|apply N.lt_le_incl, G]. lia.
    - intros ->. specialize (G (time t + (grid c - epoch c))). unfold time in *. cbn. lia.
  Qed.

  Lemma keeps_begin s f : keeps (shaper c t (Begin s f)).
  Proof.
    cbn. destruct (next _) as [p|] eqn:E; [|exact I]. destruct (_ && _); [|exact I].
    destruct (sending_begin Fit _ _ _ _ _ _ _ (Sends s f) E) as [S F].
    assert (Q : queued (begin p (tx (at_end t s f))) = queued (tx (at_end t s f))).
    { unfold queued. rewrite E. cbn. lia. }
    cbn. update; [exact S|now rewrite F|]. generalize (Roles s f).
    unfold role, client_turns, server_turns. cbn [tx rx go]. now rewrite F, Q.
  Qed.

  Lemma keeps_arrival s f part slot : keeps (on_arrival t s f part slot).
  Proof.
    unfold on_arrival. destruct (sent _ _ _) eqn:E; [|exact I]. cbn. unfold receive. update.
    eapply receiving_take; eauto.
  Qed.

  Lemma filled_when_idle s f :
    left (src (tx (at_end t s f))) = 0 ->
    filled (out (stream_at z s f)) = upto s f (begun (tx (at_end t s f))).
  Proof. intro H. now apply Sends in H. Qed.

  Lemma server_has_nothing_late f :
    looks_late (go (at_end t Server f)) = true \/ watched (go (at_end t Server f)) = true ->
    answer (fillers c T) (Pending (time t) Server f) z = 0.
  Proof.
    intro L.
    assert (finished (tx (at_end t Server f)) = queued (tx (at_end t Server f)) /\
            releases t Server f <= queued (tx (at_end t Server f))) as [Idle R].
    { revert L. server f. destruct (closing _), (timer _); lia. }
    apply idle in Idle as (_ & B & Left). clear L.
    cbn. rewrite filled_when_idle by assumption. rewrite (proj2 (N.ltb_ge _ _)); [reflexivity|].
    etransitivity; [|apply N.le_max_l]. apply (nothing_more Fit Rule t _ Had). cbn. lia.
  Qed.

  Lemma keeps_timer f : keeps (on_timer c t f).
  Proof.
    unfold on_timer. destruct (timer _) as [|when|when] eqn:Ti; try exact I;
      destruct (N.ltb_spec (time t) when); try exact I.
    - destruct (proj2 (Roles Server f) _ Ti) as [-> In].
      set (o := tx (at_end t Server f)).
      assert (finished o = queued o /\ queued o < exchanges P f /\
              exchange (go (at_end t Server f)) = queued o + 1) as (Idle & Less & K).
      { subst o. server f. rewrite Ti. destruct (closing _); lia. }
      apply idle in Idle as (Next & Q & Left). fold o in Next, Q, Left. rewrite <- Q in *. split.
      { apply Rule; [lia|]. do 2 eexists. split; [exact In|]. cbn. lia. }
      cbn. update.
      + apply sending_queue; [apply Sends|exact Left| |].
        2: { intros ? ? [= <- <-] ? ? ? E. apply Rule; [lia|]. do 2 eexists.
             split; [apply E, In|]. cbn. lia. }
        rewrite K in *. unfold carries, kind_of. cbn.
        rewrite (proj2 (N.ltb_lt _ _) Less). repeat split; [apply Valid|lia|now apply Fit|].
        pose proof (reply_is_in_ring Rule t (history_of z) f _ _ Less In) as W.
        eapply in_ring_later; [apply W; now apply Sends|apply N.le_refl| |apply extends_refl].
        unfold reply_class. lia.
      + split; [|discriminate]. generalize (proj1 (Roles Server f)).
        unfold server_turns, deciding, looks_late, queued, finished. fold o. cbn. rewrite Ti, Next.
        destruct (closing _); lia.
    - assert (L : looks_late (go (at_end t Server f)) = true)
        by (unfold looks_late; now rewrite Ti).
      split; [apply server_has_nothing_late; auto|]. cbn. update.
      generalize (proj1 (Roles Server f)). unfold look_later, role, server_turns. rewrite L.
      unfold deciding. rewrite Ti.
      destruct (_ <? idle_step c); cbn; (split; [|discriminate]); destruct (closing _); lia.
  Qed.

  Lemma time_is_up_on_grid : looking t Client = true ->
    forall i t0 m, In (t0, m) (history_of z Client i) -> t0 + grid c < time t + epoch c.
  Proof. unfold looking. cbn. intros L i t0 m In. apply (Roles Client i) in In. lia. Qed.

  (* A flow of the client that is between exchanges, or not yet open. *)
  Definition resting f :=
    let x := at_end t Client f in
    finished (tx x) = queued (tx x) /\ queued (tx x) = exchange (go x) /\
    released (rx x) = exchange (go x).

  Lemma next_request_is_in_ring f (k := exchange (go (at_end t Client f))) :
    looking t Client = true -> resting f -> ready P t f (k + 1) = true ->
    in_ring upto T Client f (time t) (history_of z) (k + 1) (time t).
  Proof.
    intros L (Idle & Q & _) R. apply idle in Idle as (_ & B & Left).
    apply (request_is_in_ring Fit Rule t _ Had); auto.
    - apply time_is_up_on_grid, L.
    - subst k. rewrite <- Q, <- B. now apply Sends.
  Qed.

  Lemma wrote_iff_ready f (k := exchange (go (at_end t Client f))) :
    looking t Client = true -> resting f ->
    (upto Client f k <? written T Client f (time t) (history_of z)) = ready P t f (k + 1).
  Proof.
    intros L Rest. apply eq_true_iff_eq. rewrite N.ltb_lt.
    split; [apply (wrote_when_ready Fit Rule t _ Had)|]. intro R.
    apply N.lt_le_trans with (upto Client f (k + 1)).
    - apply Fit. unfold ready in R. lia.
    - apply next_request_is_in_ring; auto using extends_refl; lia.
  Qed.

  Lemma keeps_request f t' (x := at_end t Client f) :
    looking t Client = true -> resting f -> ready P t f (exchange (go x) + 1) = true ->
    flows t' = store (flows t) Client f (request c t x) -> ticks t' = ticks t -> time t' = time t ->
    opened t <= opened t' -> f <= opened t' -> invariant c P upto T t' z.
  Proof.
    intros L Rest R F K Ti O Open. pose proof (next_request_is_in_ring f L Rest R) as W.
    destruct Rest as (Idle & Q & Rel). apply idle in Idle as (Next & B & Left). subst x.
    assert (Less : exchange (go (at_end t Client f)) < exchanges P f) by (unfold ready in R; lia).
    eapply invariant_update with (1 := I) (2 := F); auto using incl_refl; try apply Receives;
      try apply N.le_refl.
    - apply sending_queue; [apply Sends|exact Left| |discriminate].
      rewrite B, Q. unfold carries, kind_of. cbn.
      rewrite (proj2 (N.ltb_lt _ _) Less).
      repeat split; [apply (proj2 Valid _ 0)|lia|now apply (fits_class _ _ _ Fit Client)|exact W].
    - destruct (Roles Client f) as (Turns & _ & Early). unfold role. rewrite K.
      split; [|split; [lia|exact Early]]. revert Turns Q. unfold client_turns, queued. cbn.
      rewrite Next. lia.
  Qed.

  Lemma keeps_open : keeps (on_open c t).
  Proof.
    unfold on_open. destruct (looking t Client) eqn:L; [|exact I]. set (f := opened t + 1).
    assert (Q : queued (tx (at_end t Client f)) = 0) by (apply (Roles Client f); lia).
    assert (resting f /\ exchange (go (at_end t Client f)) = 0) as [Rest K].
    { unfold resting. client f. lia. }
    pose proof (wrote_iff_ready f L Rest) as W. rewrite K, (starts_empty _ _ _ Fit) in W.
    cbn. split; [now rewrite W|]. rewrite bit_set. destruct (ready P t f 1) eqn:R; [|exact I].
    apply (keeps_request f); auto; [now rewrite K|cbn; lia..].
  Qed.

  Lemma keeps_look s f : keeps (on_look c t s f).
  Proof.
    unfold on_look. destruct (looking t s) eqn:L, (watched _) eqn:W; try exact I. destruct s.
    2: { split; [apply server_has_nothing_late; auto|exact I]. }
    set (k := exchange (go (at_end t Client f))).
    assert (resting f /\ 0 < k <= exchanges P f) as [Rest K].
    { unfold resting. subst k. client f. lia. }
    pose proof Rest as (Idle & Q & Rel). apply idle in Idle as (Next & B & Left).
    fold k in Q, Rel. cbn. rewrite filled_when_idle, B, Q by assumption. split.
    { rewrite (proj1 (Had Client f) : latest (given _) = _). unfold releases. rewrite Rel.
      now rewrite (ends_as_planned _ _ _ Fit). }
    rewrite bit_set. fold k. destruct (closes P f && _) eqn:Ends; cbn.
    - update; [apply (sending_close Fit); auto; lia|].
      destruct (Roles Client f) as (Turns & Un & Early). split; [|split; [cbn; lia|exact Early]].
      revert Turns. unfold client_turns. fold k. cbn [tx rx go]. rewrite queued_queue. cbn. lia.
    - rewrite filled_when_idle, B, Q, W, bit_set by assumption. cbn [andb]. split.
      { unfold connected. rewrite N.max_l; [f_equal; exact (wrote_iff_ready f L Rest)|].
        rewrite (connects _ _ _ Fit Client f) by lia. apply (upto_le Fit). lia. }
      destruct (ready _ _ _ _) eqn:R; [|exact I]. apply (keeps_request f); try easy.
      pose proof (proj1 (proj2 (Roles Client f))). cbn. lia.
  Qed.

  Lemma keeps_complete s f : keeps (on_complete t s f).
  Proof.
    unfold on_complete. destruct (closing _) eqn:Cl; [exact I|].
    destruct (whole _) as [hd|] eqn:Wh; [|exact I].
    destruct (whole_is_last _ _ _ _ _ _ (Receives s f) Wh) as ([K M] & Less & _).
    pose proof (receiving_hold Fit _ _ _ _ _ _ (Receives s f) Wh) as Hold.
    destruct hd as [? ? ? ? kind more]. cbn in K, M. subst kind more. unfold kind_of.
    destruct (N.ltb_spec (arrived (rx (at_end t s f))) (exchanges P f)) as [More|Last], s;
      cbn in Less |- *; unfold receive.
    - update; [now apply Hold|]. destruct (Roles Client f) as (_ & Rest). split; [|exact Rest].
      client f. cbn. lia.
    - update; [now apply Hold|]. split; [|discriminate].
      server f. cbn. rewrite Cl. destruct (timer _); lia.
    - update; [apply receiving_close; [apply Receives|cbn; lia]|].
      destruct (Roles Client f) as (_ & Rest). split; [|exact Rest].
      client f. cbn. lia.
    - set (o := tx (at_end t Server f)).
      assert (finished o = queued o /\ queued o = exchanges P f /\
              released (rx (at_end t Server f)) = exchanges P f) as (Idle & Q & Rel).
      { subst o. server f. rewrite Cl. lia. }
      assert (0 < exchanges P f) by (client f; lia).
      apply idle in Idle as (Next & B & Left). fold o in Next, B, Left. update.
      + apply (sending_close Fit); [apply Sends|lia..].
      + apply receiving_close; [apply Receives|cbn; lia].
      + split; [|discriminate]. server f. cbn [tx rx go]. rewrite queued_queue. cbn.
        intros [? _]. lia.
  Qed.

  Lemma keeps_release s f : keeps (on_release c t s f).
  Proof.
    unfold on_release, holds. destruct (_ && _) eqn:G; [|exact I].
    assert (Turned : turned (go (at_end t s f)) = true) by (destruct s; [client f|server f]; lia).
    rewrite Turned. cbn. unfold receive. update; [apply (receiving_hand Fit), Receives|].
    destruct s; cbn in G.
    - destruct (Roles Client f) as (_ & Un & Early). split; [|split; [exact Un|]].
      + client f. cbn. lia.
      + intros t0 m [[= <- _]|In]; [apply I; lia|eauto].
    - split.
      + server f. cbn. destruct (closing _), (timer _); lia.
      + cbn. intros when [= <-]. split; [reflexivity|left]. f_equal.
        rewrite (proj1 (proj1 (Roles Server f))). apply (Receives Server f).
  Qed.

  Lemma keeps_slot s f floor : keeps (on_slot c t s f floor).
  Proof.
    unfold on_slot. destruct (is_due _ _) eqn:Due, (0 <? room _ _); try exact I.
    set (x := at_end t s f) in *. set (o := tx x) in *. cbn [negb andb safe].
    assert (Left : 0 < left (src o)) by (unfold is_due in Due; lia).
    destruct (when_running _ _ _ _ _ _ (Sends s f) Left) as (Begun & _). fold x o in Begun.
    assert (Next : next o = None).
    { destruct (next o) eqn:E; [|reflexivity]. apply Sends in E as [E _]. fold x o in E. lia. }
    assert (Q : queued o = begun o /\ finished o + 1 = begun o).
    { unfold queued, finished. rewrite Next. lia. }
    assert (Cue : releases t s f + (if serves s then 0 else 1) <= begun o).
    { revert Q. subst o x. numbers f. destruct s; cbn; lia. }
    pose proof (sending_slot _ _ _ _ _ _ (p_cells (running o)) floor
                  (sized (p_kind (running o)) (p_class (running o))) (Sends s f) Due
                  (nothing_more Fit Rule t _ Had s f _ Cue)) as S. fold x o in S. cbn zeta in S.
    set (z' := tell _ _ z). set (hd := Build_header _ _ _ _ _ false) in S.
    set (o' := after_slot _ hd o) in S.
    assert (Q' : queued o' = queued o) by reflexivity.
    assert (F' : finished o <= finished o' /\ (left (src o) = 1 -> finished o' = begun o)).
    { unfold finished. cbn. lia. }
    assert (Sent : forall g, role c P upto t s f (Build_flow o' (rx x) g) (inc (stream_at z s f)) ->
      invariant c P upto T
        (with_net (with_flow t s f (Build_flow o' (rx x) g)) (emit_slot s (Fresh hd) (net t))) z').
    { intros g R. update; [exact S|apply F'|exact R]. }
    assert (Same : forall b, role c P upto t s f
      (Build_flow o' (rx x) (Build_progress (exchange (go x)) (anchor (go x)) b
                               (turned (go x)) (watched (go x)) (timer (go x))))
      (inc (stream_at z s f))).
    { intro b. generalize (Roles s f). fold x. destruct s; [easy|]. intros [Turns Alarm].
      split; [|exact Alarm]. revert Turns. unfold server_turns, deciding, looks_late.
      cbn [tx rx go exchange turned timer watched]. fold o. destruct (closing _); lia. }
    destruct (N.ltb_spec 1 (left (src o))) as [|Last]; [apply Sent, (Same false)|].
    destruct (_ || closing (rx x) || _) eqn:Skip; [apply Sent, Same|].
    assert (Zero : foretold P t (Pending (time t) s f) = 0).
    { destruct s; [|reflexivity]. cbn. replace (watched _) with false; [reflexivity|].
      clear - Q Roles. revert Q. subst o x. client f. lia. }
    cbn [Check safe]. rewrite Zero. split.
    { pose proof (Sent _ (Same false)) as I'. cbn [answer fillers].
      rewrite (proj2 (N.ltb_ge _ _)); [reflexivity|]. etransitivity; [|apply N.le_max_l].
      subst z'. cbn [tell fillers]. unfold stream_at at 3. rewrite lookup_stored. cbn [out].
      rewrite (proj1 (when_idle _ _ _ _ _ _ S ltac:(cbn; lia))).
      apply (nothing_more Fit Rule t); [|exact Cue]. intros s0 f0.
      unfold history_of, stream_at. rewrite lookup_store.
      destruct (same_end_spec s f s0 f0) as [[<- <-]|]; apply Had. }
    apply Sent. destruct s; [apply Same|]. cbn [serves].
    assert (Cl : closing (rx x) = false)
      by (destruct (closing _); [now rewrite orb_true_r in Skip|easy]).
    assert (deciding (go x) = 0 /\ arrived (rx x) <= begun o) as [Dec Arr].
    { clear - Q Cl Roles. subst o x. server f. rewrite Cl. lia. }
    destruct (Roles Server f) as [Turns Alarm]. fold x in Turns, Alarm.
    unfold server_turns in Turns. fold o in Turns. rewrite Cl in Turns. unfold look_later.
    destruct (_ <? idle_step c); (split; [|easy]); unfold server_turns, deciding in *;
      cbn [tx rx go exchange turned timer watched look_by]; rewrite Cl; lia.
  Qed.

  Lemma keeps_any e : keeps (shaper c t e).
  Proof.
    destruct e;
      try first [apply keeps_arrival|apply keeps_complete|apply keeps_timer|apply keeps_look
                |apply keeps_open|apply keeps_looked|apply keeps_begin|apply keeps_slot
                |apply keeps_release|now apply same_flows].
    - apply invariant_clock with (1 := I); unfold time; cbn; try easy. lia.
    - cbn. destruct (sent _ _ _), (0 <? room (net t) s); try exact I. now apply same_flows.
    - cbn. update. destruct (Sends s f). now constructor.
  Qed.
End Steps.
